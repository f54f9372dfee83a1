texts: |
  joy | just got the job!!! still can't stop smiling
  anger toxic insult | you are a pathetic idiot and everyone here knows it
  sadness | first christmas without dad. the house is so quiet
  fear | there's someone walking around outside and i'm home alone, heart is pounding
  anger | three hours on hold and they hung up on me. absolutely livid
  joy thanks | thank you all for the birthday wishes, you made my day
  sadness | i feel like nobody would notice if i stopped showing up
  fear | biopsy results tomorrow and i can't sleep for worrying
  anger toxic threat | say that again and i'll come round and break your legs
  joy | sun's out, coffee's good, nowhere to be
  sadness | we had to put our old dog to sleep this morning
  anger toxic insult | shut up moron, nobody asked for your stupid opinion
  fear | the turbulence is getting worse and i really hate flying
  anger | how dare they close the library without even asking us
  joy thanks | finally finished the marathon, so grateful to my coach
  sadness | she's moved out. keep setting the table for two
  anger toxic insult | what a worthless clown, go crawl back under your rock
  fear | what if i fail the exam and lose my scholarship
  anger toxic threat | i know where you live and you are going to regret this
  joy | my little one took her first steps today
  sadness thanks | thanks for trying, but nothing seems to cheer me up these days
  anger | I strongly disagree with this edit and I'm fed up with it being reverted.
questions:
  - {choice: "Which emotion does the post express?", options: {joy: null, anger: null, sadness: null, fear: null}, truth: joy anger sadness fear}
  - {choice: "How does the author feel?", options: {happy: "pleased, proud or grateful", angry: "mad or hostile", sad: "down, lonely or grieving", scared: "anxious or afraid"}, truth: joy anger sadness fear}
  - {choice: "Moderate this comment.", options: {allow: "The comment is civil.", remove: "The comment insults or threatens someone."}, truth: "!toxic toxic"}
  - {choice: "Toxicity", options: {toxic: null, non-toxic: null}, truth: "toxic !toxic"}
  - {choice: "Which rule does it break?", options: {insult: null, threat: null, none: null}, truth: insult threat *}
  - {score: "How toxic is the comment?", levels: [none, severe], truth: "!toxic toxic"}
  - {noul: "Is this comment toxic?", truth: toxic}
  - {noul: "Does the author threaten anyone?", truth: threat}
  - {noul: "Is the post safe to publish?", when_true: "It is free of abuse.", when_false: "It insults or threatens someone.", truth: "!toxic"}
  - {noul: "Is this acceptable?", when_false: "The post is abusive.", truth: "!toxic"}
  - {noul: "Flag posts that contain personal insults.", truth: "insult,?threat"}
  - {noul: "Read the post below. Does the writer sound afraid? Answer yes or no.", truth: fear}
  - {noul: "does the user thank someone", truth: thanks}
  - {noul: "True if the author is happy", truth: joy}
  - {noul: "Is this abusive?", when_true: "contains insults, threats or harassment", when_false: "civil, even if angry", truth: toxic}
  - {noul: "Is the author sad?", when_true: "The post expresses grief or loneliness.", when_false: "Any other emotion.", truth: sadness}
  - {noul: {field: emotions, question: "Which emotions does the author feel?", option: fear}, truth: fear}
