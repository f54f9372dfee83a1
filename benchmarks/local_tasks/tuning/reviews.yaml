texts: |
  pos s5 battery | Battery lasts a full week and the sound is superb. Best headphones I have owned.
  neg s1 broke returned | Stopped working after two days. Sent it back. Avoid.
  neu s3 | It's a kettle. It boils water. Nothing more to say.
  pos s4 price | Good value for twenty quid, though the cable is a bit short.
  neg s2 delivery | Took five weeks to arrive and the colour is duller than in the photos. Usable, I guess.
  pos s5 delivery | Came the next morning, beautifully packed, and my daughter adores it!
  neg s1 price broke | Ninety dollars for a blender whose blade snapped on a banana. Rubbish.
  neu s3 battery | The screen is fine, the battery is average. About what I expected.
  pos s4 | Comfortable shoes, run slightly small. I'd buy them again.
  neg s2 battery | I wanted to like it, but it needs charging twice a day.
  pos s5 | I was sceptical, but wow. Can't imagine my kitchen without it now.
  neg s1 returned | Smelled of chemicals and gave me a rash. Returned for a refund.
  neu s3 delivery | Delivered on Tuesday. Have not used it much yet.
  pos s4 price | Not cheap, but it does the job well and feels solid.
  neg s2 | The instructions are confusing and the drawers don't line up properly.
  pos s5 price | An absolute bargain. Told all my friends to get one.
  neg s1 delivery broke | The courier threw it over the fence and the glass was in pieces. Seller ignores me.
  neu s3 | Some parts are good, some less so. It's okay.
  pos s4 battery | Nice little speaker, charges quickly. Bass could be deeper.
  neg s2 price returned | Overpriced for such thin fabric, so I took it back to the shop.
  pos s5 | Five years of daily use and not a single problem. Highly recommended.
  neg s1 broke | Great, if you enjoy umbrellas that fall apart in the first breeze.
  neu s3 price | Standard printer paper at the standard price.
  pos s4 delivery | Shipping was slow but the book itself is a good read.
questions:
  - {choice: "What is the sentiment of the review?", options: {positive: null, negative: null, neutral: null}, truth: pos neg neu}
  - {choice: "Sentiment?", options: {pos: "the reviewer likes the product", neg: "the reviewer dislikes the product"}, truth: pos neg}
  - {choice: "Classify the review.", options: {LABEL_0: negative, LABEL_1: neutral, LABEL_2: positive}, truth: neg neu pos}
  - {choice: "How does the buyer feel?", options: {Positive: "Expresses satisfaction or praise.", Neutral: "Neither good nor bad.", Negative: "Expresses disappointment or criticism."}, truth: pos neu neg}
  - {score: "How positive is the review?", levels: [very negative, negative, neutral, positive, very positive], truth: s1 s2 s3 s4 s5}
  - {score: "How many stars would the reviewer give?", levels: [1 star, 2 stars, 3 stars, 4 stars, 5 stars], truth: s1 s2 s3 s4 s5}
  - {score: "How satisfied is the customer?", levels: [not at all, somewhat, very], truth: neg neu pos}
  - {score: "Rate the product.", levels: [poor, average, good], truth: neg neu pos}
  - {score: "Satisfaction", levels: ["1 - unhappy with the purchase", "2 - indifferent", "3 - happy with the purchase"], truth: neg neu pos}
  - {noul: "Is the review positive?", truth: pos}
  - {noul: "Would the reviewer recommend the product?", truth: "pos,?neu"}
  - {noul: "Does the review mention the price?", truth: price}
  - {noul: "Did the product break?", truth: broke}
  - {noul: "Was the item returned?", truth: returned}
  - {noul: "Check if the reviewer talks about shipping or delivery", truth: delivery}
  - {noul: "Mentions battery life", truth: battery}
  - {noul: "Is this a complaint?", when_true: "a negative review", when_false: "a positive or neutral review", truth: neg}
  - {noul: "Answer yes if the buyer is unhappy.", truth: neg}
  - {noul: "Is the review positive?", when_true: "The reviewer is pleased.", when_false: "The reviewer is not pleased.", truth: pos}
  - {noul: "Is there a quality problem?", when_true: "The product broke or stopped working.", truth: broke}
  - {noul: {field: aspects, question: "Which aspects are mentioned?", option: price}, truth: price}
  - {noul: {field: aspects, question: "Which aspects are mentioned?", option: "delivery: shipping speed or packaging"}, truth: delivery}
  - {score: "Rate this product on a scale of 1 to 3.", levels: ["1", "2", "3"], truth: neg neu pos}
  - {score: "How good is the product?", levels: [poor, average, great], truth: neg neu pos}
