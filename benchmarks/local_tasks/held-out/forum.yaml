texts: |
  health advice | I've had a headache behind one eye for a week. Should I see a doctor?
  money advice | Is it smarter to pay off my student loan or put the cash in an index fund?
  travel advice kids | Best way to get from Lisbon to Porto with two toddlers?
  cooking problem | My sourdough comes out dense every time, even with a lively starter.
  computers problem | Laptop won't boot after the update, just a blinking cursor.
  cars problem | Grinding noise from the front left wheel when I brake.
  health | Six months off cigarettes today and my blood pressure is finally normal.
  money | Just made the last payment on our mortgage!
  travel | Back from three weeks in Vietnam. Ha Long Bay was the highlight.
  cooking advice | What can I use instead of eggs in brownies?
  computers advice | Which graphics card should I get for video editing under 400?
  cars | Picked up a 1994 Miata this weekend, only 60k on the clock.
  health kids advice problem | My four-year-old has had a fever since Sunday and won't drink. Any tips?
  money problem | The tax office says I owe 2,000 and I don't understand why.
  travel problem | Airline lost my suitcase in Dubai and nobody answers the phone.
  cooking kids | Made dumplings from scratch with my son, recipe below.
  computers | Finally moved my home server to Debian and it's been rock solid.
  cars advice | Are winter tyres worth it if it only snows twice a year?
  other advice | How do I tell my flatmate that her boyfriend can't live here for free?
  other | Finished War and Peace at last. The ending dragged.
  other advice | Any good exercises for learning barre chords?
questions:
  - {choice: "Which forum does the post belong in?", options: {health: null, personal-finance: null, travel: null, cooking: null, computers: null, cars: null}, truth: health money travel cooking computers cars}
  - {choice: "What is the post about?", options: {HealthAndFitness: "Symptoms, treatment and wellbeing.", MoneyMatters: "Loans, tax and investing.", Travel: null, FoodAndCooking: null, TechTalk: "Hardware and software.", Motoring: "Cars and their upkeep.", Other: "None of these."}, truth: health money travel cooking computers cars other}
  - {choice: "Category", options: {"7": medicine, "12": finance, "15": travel, "21": food, "30": computing, "31": vehicles}, truth: health money travel cooking computers cars}
  - {choice: "Which board?", options: {med: "The post is about health.", fin: "The post is about money.", trv: "The post is about travelling.", none_of_the_above: null}, truth: health money travel *}
  - {noul: "Is the poster asking for advice?", truth: "advice,?problem"}
  - {noul: "Does the post involve children?", truth: kids}
  - {noul: "Is this health-related?", truth: health}
  - {noul: "Can this be filed under cooking?", truth: cooking}
  - {noul: "Does the author of the post describe a problem?", truth: "problem,?advice"}
  - {noul: "About cars", truth: cars}
  - {noul: "Finance?", when_true: "Discusses loans, tax, savings or investments.", truth: money}
