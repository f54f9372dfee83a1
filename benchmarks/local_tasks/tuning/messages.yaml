texts: |
  spam prize | WINNER!! You have been selected to receive a £900 reward. Call 09061 555 014 to claim. Valid 12 hrs only
  ham question meet | r u coming to the pub tonight or what
  ham | Ok lar, I reach home already. Call u later
  spam | Get 3 FREE ringtones! Txt TONE to 80123. £1.50/wk, to stop txt STOP
  ham question | Mum can you put 20 quid in my account? I'll pay you back friday
  spam link | Your parcel is on hold. Pay the 1.99 fee at post-redeliver.example to release it
  ham sorry meet | Sorry, running 10 mins late. Grab us a table
  spam ?question | Hot singles in your area want to chat now! Reply YES, 18+ only
  ham | I won the office raffle lol, a whole box of biscuits
  spam link | Cheap meds no prescription, 80% off today only www.pill-barn.example
  ham question | Did you feed the cat before you left?
  spam | Our records show you may be owed £3750 for the accident you had. To claim reply CLAIM
  ham sorry | I'm so sorry about yesterday, I shouldn't have said that
  ham link | here's the recipe I told you about www.soups.example/leek
  spam prize | Congratulations, your mobile number has won a holiday to Spain! Ring now to collect
  ham meet question | Lunch tomorrow at 1? The usual place
  spam | Earn $5000 a week from home, no experience needed. Limited places!!!
  ham | Happy birthday gorgeous, have a lovely day xx
  spam | Upgrade to the latest camera phone for FREE with 500 mins. Call Mobile Deals on 0800 555 0199
  ham sorry | In a meeting, sorry. Will ring after 5
  ham | The dentist moved it to Thursday so I'm free all morning
  spam link prize | You are our 1,000,000th customer! Collect your gift card: gift-now.example/x7
questions:
  - {choice: "Is this message spam or ham?", options: {ham: null, spam: null}, truth: ham spam}
  - {choice: "Classify the SMS.", options: {spam: "unsolicited advertising or a scam", ham: "a normal personal message"}, truth: spam ham}
  - {choice: "Spam filter", options: {spam: null, not_spam: null}, truth: spam ham}
  - {choice: "What kind of message is it?", options: {"0": "A legitimate message from a friend.", "1": "Junk sent in bulk."}, truth: ham spam}
  - {noul: "Is this spam?", truth: spam}
  - {noul: "Is this text message spam?", when_true: "Unsolicited advertising, a prize or a scam.", when_false: "An ordinary message between people.", truth: spam}
  - {noul: "spam", truth: spam}
  - {noul: "Should this SMS be blocked as junk?", truth: spam}
  - {noul: "Is this a legitimate personal message?", truth: ham}
  - {noul: "Does the message contain a link?", truth: link}
  - {noul: "Is the sender apologising?", truth: sorry}
  - {noul: "Does it claim that the recipient has won something?", truth: prize}
  - {noul: "Are they arranging to meet?", truth: meet}
  - {noul: "Is there a question in the message?", truth: question}
