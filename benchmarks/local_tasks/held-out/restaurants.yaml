texts: |
  pos s5 staff back | Our waiter was a delight and the lamb melted in the mouth. Already booked again.
  neg s1 ill | Both of us were sick all night after the oysters. Never again.
  neu s3 | Ordinary pizza, ordinary room. Fine if you are nearby.
  neg s2 wait staff | Waited fifty minutes for mains and the staff didn't seem to care. Dessert was decent.
  pos s4 cost | Tasty noodles and big portions for under a tenner. A bit cramped.
  pos s5 | Hands down the finest meal of my life.
  neg s1 staff cost | The manager shouted at us for querying a bill that was 40 pounds too high. Disgraceful.
  neu s3 cost | Prices and food are both middle of the road.
  pos s4 wait back | There was a long queue, but the tacos were worth it. We'll return.
  neg s2 | Bland curry and soggy naan. Expected more.
  pos s5 veg back | So many vegan choices, all delicious. This is our new regular.
  neg s1 dirty | A cockroach ran over the table and the toilets were filthy.
  neu s3 veg | They have two vegetarian dishes. I had the risotto, which was alright.
  pos s4 staff | Friendly service and a nice terrace. The coffee could be stronger.
  neg s2 cost | Tiny plates at silly prices. Pretty, but we left hungry.
  pos s5 | I don't usually write reviews but that tiramisu deserves one.
  neg s1 wait dirty | An hour for a burger, served on a plate with someone else's egg on it.
  neu s3 | Went for a work lunch. No complaints, nothing memorable.
  neg s2 veg | The only meat-free option was a limp salad.
  pos s4 | Not bad at all, much better than it looks from outside.
questions:
  - {choice: "Is the review positive, negative or neutral?", options: {positive: null, negative: null, neutral: null}, truth: pos neg neu}
  - {choice: "What is the overall sentiment?", options: {NEGATIVE: "The diner had a bad experience.", POSITIVE: "The diner had a good experience."}, truth: neg pos}
  - {choice: "Verdict", options: {thumbs_up: "a favourable review", meh: "a lukewarm review", thumbs_down: "an unfavourable review"}, truth: pos neu neg}
  - {score: "How was the meal?", levels: [terrible, bad, okay, good, excellent], truth: s1 s2 s3 s4 s5}
  - {score: "Rate the review from 1 to 5.", levels: ["1", "2", "3", "4", "5"], truth: s1 s2 s3 s4 s5}
  - {score: "How happy is the diner?", levels: [Unhappy, Neutral, Happy], truth: neg neu pos}
  - {score: "How pleased was the guest?", levels: [slightly, moderately, extremely], truth: neg neu pos}
  - {noul: "Did the diner enjoy the meal?", truth: "pos,?neu"}
  - {noul: "Will they come back?", when_true: "The diner plans to return.", truth: "back,?pos"}
  - {noul: "Does the reviewer comment on the staff?", truth: staff}
  - {noul: "Was there a long wait?", truth: wait}
  - {noul: "Did someone get ill?", truth: ill}
  - {noul: "Are vegetarian or vegan options discussed?", truth: veg}
  - {noul: "The review raises a hygiene problem", truth: "dirty,?ill"}
  - {noul: "is_negative", truth: neg}
  - {noul: "We monitor reviews for a restaurant chain. Identify whether this one is about value for money.", truth: cost}
  - {noul: {field: topics, question: "What does the review talk about?", option: service}, truth: "staff,?wait"}
