texts: |
  phish junk ?urgent creds | Your mailbox will be closed in 24 hours. Confirm your password at the link below to keep it.
  work meeting reply | Can we move Thursday's design review to 3pm? Let me know if that suits.
  promo junk | Spring sale! 30% off all garden furniture this weekend. Unsubscribe at any time.
  personal reply | Hi love, Gran is turning 90 in May. Will you and the kids come up for it?
  work urgent reply attach | The client needs the signed contract within the hour or the deal is off. It's attached, please send it back now.
  phish junk | I am the widow of a late minister and need your help to transfer 8 million dollars. You will keep 20%.
  work attach | FYI, the minutes of yesterday's meeting are attached. No action needed.
  promo junk | New in: running shoes from $49. Shop the collection today.
  personal attach | Here are the photos from our hike. What a day that was!
  work urgent | The payment server is down and orders are failing. All engineers join the incident call immediately.
  phish junk creds ?urgent | Unusual sign-in detected. Verify your bank login and card PIN here to avoid suspension.
  work | Reminder: the office is closed on Monday for the holiday.
  promo junk | Members get double points on every flight booked in June.
  personal urgent reply | Dad's had a fall and is in A&E. Ring me as soon as you see this.
  work meeting reply | I'd like to set up half an hour next week to go over your goals. Which day works?
  phish junk | You have won the international e-mail lottery. Send a processing fee of $200 to receive your winnings.
  personal | Thanks again for dinner, we had a wonderful time.
  work reply | When you get a chance, could you tell me who owns the analytics dashboard?
  promo junk | Try our meal kits and get your first box free.
  work urgent reply | The auditors are here now and I can't find the Q3 ledger. Where is it??
questions:
  - {choice: "Which folder?", options: {Work: null, Personal: null, Promotions: null, Phishing: null}, truth: work personal promo phish}
  - {choice: "Sort the e-mail.", options: {cat1: "from colleagues, about the job", cat2: "from family or friends", cat3: "marketing and offers", cat4: "fraud or phishing"}, truth: work personal promo phish}
  - {choice: "Is it spam?", options: {spam: "Advertising or fraud.", legitimate: "Real mail from a colleague, friend or relative."}, truth: "junk !junk"}
  - {choice: "Is this e-mail a scam?", options: {"true": null, "false": null}, truth: "phish !phish"}
  - {choice: "How urgent is the e-mail?", options: {urgent: "needs action at once", normal: "can be dealt with later"}, truth: "urgent !urgent"}
  - {score: "How urgent is this e-mail?", levels: [low, high], truth: "!urgent urgent"}
  - {score: "Priority", levels: [not urgent, urgent], truth: "!urgent urgent"}
  - {noul: "Is this email a phishing attempt or scam?", truth: phish}
  - {noul: "Spam?", truth: junk}
  - {noul: "Does the sender expect a reply?", truth: "reply,?phish"}
  - {noul: "Does this need immediate attention?", truth: urgent}
  - {noul: "Is it time-critical?", when_true: "Must be acted on right away", when_false: "No rush", truth: urgent}
  - {noul: "Is the sender trying to schedule a meeting?", truth: meeting}
  - {noul: "Return true if the email asks for a password or PIN, false otherwise.", truth: creds}
  - {noul: "Has attachment", truth: attach}
  - {noul: {field: promotional, question: "Is this a marketing email?", goal: "Sort the inbox."}, truth: promo}
