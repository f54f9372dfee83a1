texts: |
  high water ?upset | Water is pouring through the kitchen ceiling right now and it's near the lights.
  low | One of the cupboard handles is a bit loose. Whenever someone is passing.
  mid heat | The bedroom radiator hasn't warmed up for a few days. The others work.
  high ?upset | Strong smell of gas in the hallway, we have gone outside.
  low rent | Could I get a statement of the rent I paid last year?
  mid water upset again | The sink is blocked again. Third time I've reported it and frankly I'm sick of it.
  high heat upset | No heating or hot water, it's minus five and we have a newborn. This is unacceptable.
  low | The paint on the garden fence is starting to peel.
  mid | The washing machine stopped spinning. Could someone come this week?
  high ?upset | The front door lock has broken and I can't secure the flat tonight.
  low rent | I'd like to change my rent date to the 5th from next quarter, if possible.
  mid upset again | As I told you last month, the extractor fan is dead. Why does nobody ever do anything?
  high ?upset | Sparks and smoke are coming from the socket in the living room!
  low | May we put up a few shelves in the study?
  mid water | The toilet cistern drips constantly and should be looked at soon.
  low | Thanks for sending the gardener, the lawn looks lovely.
  high water upset again | The pipe you "fixed" has burst and the bathroom is flooding. Get someone here now, I'm furious.
  mid rent upset | You have taken the rent twice this month. Really not impressed, please sort it out this week.
questions:
  - {score: "How urgent is the request?", levels: [low, medium, high], truth: low mid high}
  - {score: "Urgency", levels: [routine, soon, emergency], truth: low mid high}
  - {score: "When must we act?", levels: ["There is no hurry.", "It should be fixed within days.", "It is an emergency."], truth: low mid high}
  - {score: "On a scale of 0 to 2, how serious is the problem?", levels: ["0", "1", "2"], truth: low mid high}
  - {choice: "Assign a priority.", options: {P1: "Danger to people or property", P2: "Something is broken but it is not dangerous", P3: "Cosmetic or administrative"}, truth: high mid low}
  - {choice: "What is the urgency?", options: {high: null, medium: null, low: null}, truth: high mid low}
  - {noul: "Is this an emergency?", truth: high}
  - {noul: "Must someone be sent out today?", truth: high}
  - {noul: "Is the tenant upset?", truth: upset}
  - {noul: "Has this been reported before?", truth: again}
  - {noul: "Does it have to do with plumbing?", truth: "water,?heat"}
  - {noul: "Is the message about rent?", when_true: "Yes, it concerns rent payments.", when_false: "No, it does not.", truth: rent}
  - {noul: "Emergency", when_true: "People or the building are in danger.", truth: high}
