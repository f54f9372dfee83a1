texts: |
  billing urgent annoyed refund | I was charged twice for March. Please refund one of the payments today, my rent is due.
  technical calm | The export button shows error 500 whenever I pick more than one project.
  sales calm | We are a team of forty and would like a demo of the business plan next month.
  technical urgent furious | Your app has been down for three hours and my whole shop is standing still. Fix it NOW!
  billing calm | Could you put our VAT number on future invoices? No hurry, and thanks.
  technical annoyed repeat | Hello, the "reset password" mail never arrives. This is the second time that I have written about it.
  sales calm | What would it cost to upgrade from five seats to twelve?
  billing urgent furious ?refund ?leave | I cancelled in January and you are still billing me. This is outrageous, stop it immediately.
  technical annoyed | The calendar shows Monday's meetings on Sunday since the last update. A bit annoying.
  sales calm | Our café chain is comparing suppliers. Do you offer a discount on a yearly plan?
  billing urgent calm | My card expired and the payment failed. I need the account unlocked before a meeting at noon.
  technical calm | Small thing: the logo is blurry in dark mode. Everything else works well.
  billing furious refund leave repeat ?urgent | Fourth email!!! You took 300 dollars I never agreed to. Give it back or I close my account and call my lawyer. Thieves.
  technical urgent calm | Our production API calls have all returned 503 since 09:10 UTC. Customers cannot check out. Please advise asap.
  other calm | Are you hiring designers at the moment? I'd love to send my portfolio.
  sales urgent calm | Our board signs off the budget in two hours. Can you send a quote for 200 licences before then?
  billing calm refund | I picked the yearly plan by mistake yesterday. Is it possible to get the money back?
  technical furious leave repeat ?urgent | The sync has deleted my notes AGAIN. I reported this last week. Useless garbage, I am moving to a competitor.
  other calm | Just wanted to say that the conference talk by your founder was great.
  billing annoyed repeat | Still waiting for the corrected invoice that I asked for two weeks ago. It is getting tiresome.
  technical annoyed leave | Search is so slow lately. If it stays like this I don't think we will renew.
  sales annoyed repeat | I have asked twice for enterprise pricing and nobody called back. Do you want our business or not?
  technical urgent annoyed | Locked out after the 2FA change and I present to a client in 20 minutes. Come on, guys.
  other calm | I am a journalist writing about remote work. Who handles press enquiries?
  billing calm | Where can I download last year's receipts?
  billing furious refund leave ?urgent | What a scam. The price doubled with no warning. I demand a full refund and I am cancelling.
  sales calm | Is there a plan for non-profits, and does it include the reporting module?
  technical calm | How do I connect the webhook to Slack? The test event does not show up.
  technical urgent furious | ALL our data is gone after your migration and payroll runs tonight. This is a disaster, how could you be so incompetent?!
  billing annoyed refund | Sigh. The coupon was not applied, so I overpaid by 15 euros. Please send back the difference when you can.
questions:
  - {choice: "Which team should take it?", options: {billing: "charges, invoices and refunds", technical: "bugs, errors and outages", sales: "new plans, demos and upgrades"}, truth: billing technical sales}
  - {choice: "Route the ticket.", options: {billing: null, tech-support: null, sales: null, other: null}, truth: billing technical sales other}
  - {choice: "Which department?", options: {a: "The customer has a problem with a payment or an invoice.", b: "Something in the product is broken.", c: "The customer is thinking of buying.", d: "None of the above."}, truth: billing technical sales other}
  - {choice: "Which team should handle this?", options: {FIN: "Payments, invoicing, refunds", ENG: "Bugs, outages, integrations", BD: "Pricing, quotes, demos", none: "Anything else"}, truth: billing technical sales other}
  - {choice: "What is the priority of this ticket?", options: {low: null, high: null}, truth: "!urgent urgent"}
  - {choice: "Is this urgent?", options: {"yes": null, "no": null}, truth: "urgent !urgent"}
  - {choice: "What is the customer's tone?", options: {calm: null, annoyed: null, furious: null}, truth: calm annoyed furious}
  - {score: "How upset is the writer?", levels: [calm, annoyed, furious], truth: calm annoyed furious}
  - {score: "How frustrated is the customer?", levels: [Calm, Frustrated, Very angry], truth: calm annoyed furious}
  - {score: "How frustrated is the customer?", levels: [low, medium, high], truth: calm annoyed furious}
  - {score: "Rate the customer's anger.", levels: ["1", "2", "3"], truth: calm annoyed furious}
  - {score: "Mood", levels: ["The customer is polite and relaxed.", "The customer is somewhat irritated.", "The customer is enraged."], truth: calm annoyed furious}
  - {score: "How urgent is this?", levels: [Can wait, Needs attention right away], truth: "!urgent urgent"}
  - {noul: "Is this urgent?", when_true: "The customer needs something done today.", truth: urgent}
  - {noul: "Is this urgent?", truth: urgent}
  - {noul: "Urgent?", truth: urgent}
  - {noul: "Does this convey urgency?", truth: urgent}
  - {noul: "Can this wait until next week?", truth: "!urgent"}
  - {noul: "You triage tickets for a software company. Should this ticket be handled immediately?", truth: urgent}
  - {noul: "Is this urgent?", when_true: "Time-sensitive or blocking", when_false: "Can wait", truth: urgent}
  - {noul: "The customer asks for a refund.", truth: refund}
  - {noul: "Does the customer want their money back?", truth: refund}
  - {noul: "Refund requested?", truth: refund}
  - {noul: "wants_refund", truth: refund}
  - {noul: "Has the customer contacted us about this before?", truth: repeat}
  - {noul: "Is the customer threatening to cancel?", truth: leave}
  - {noul: "Churn risk?", when_true: "says they may leave or cancel", when_false: "no sign of leaving", truth: leave}
  - {noul: "Determine whether the ticket reports a software bug or outage.", truth: technical}
  - {noul: "Is the customer angry?", truth: "furious,?annoyed"}
  - {noul: {field: teams, question: "Which teams are involved?", option: billing}, truth: billing}
  - {noul: {field: teams, question: "Which teams are involved?", option: "technical: bugs and outages"}, truth: technical}
  - {noul: {field: is_urgent, goal: "Triage a support ticket."}, truth: urgent}
  - {choice: "How urgent is the ticket?", options: {high: "work is blocked or there is a deadline", low: "no time pressure"}, truth: "urgent !urgent"}
  - {score: "Frustration", levels: [none, mild, extreme], truth: calm annoyed furious}
  - {noul: "Escalate?", when_true: "The customer is very angry.", truth: furious}
  - {noul: "Does the rule apply?", when_true: "The customer asks for money back.", when_false: "The customer does not ask for money back.", truth: refund}
  - {noul: "Is this a sales lead?", when_true: "Asks about plans, prices or a demo", when_false: "An existing customer's problem, or anything else", truth: sales}
  - {score: "How frustrated is the customer?", levels: ["Low: polite and matter-of-fact", "Medium: irritated", "High: openly angry"], truth: calm annoyed furious}
