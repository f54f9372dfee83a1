texts: |
  book | I'd like a double room for three nights from the 4th
  cancel | we can't make it after all, please call off the reservation
  change | can I move my stay to the following weekend
  parking ask | is there somewhere to leave the car overnight
  wifi problem | the internet keeps dropping in 214
  food ask when | what time is breakfast served
  book pets | need a room tonight for me and my labrador
  cancel ask price | how much do you charge if I cancel the day before
  change | make that four guests instead of two
  parking ask price | how much is the garage per day
  wifi ask | what's the wifi password
  food | send up a club sandwich and a coke please
  other problem | the shower has no hot water
  other ask when | when do I have to check out
  book ask | do you have anything free on new year's eve
  cancel | cancel booking 88213
  change | I want to extend by one more night
  parking problem | the barrier won't let me out of the car park
  other ask pets | are cats allowed
  food problem | my soup arrived cold
  other | thanks, that's all
  wifi ask price | do I have to pay for internet access
questions:
  - {choice: "What does the guest want?", options: {BookRoom: null, CancelBooking: null, ChangeBooking: null, ParkingInfo: null, WifiHelp: null, FoodAndDrink: null}, truth: book cancel change parking wifi food}
  - {choice: "Intent", options: {new-booking: "Wants to reserve a room.", cancel-booking: "Wants to cancel a reservation.", modify-booking: "Wants to change dates or guests.", parking: "Asks about parking.", wifi: "Asks about the internet.", dining: "Asks about meals or room service.", other: "Does not fit any other category."}, truth: book cancel change parking wifi food other}
  - {choice: "Pick the intent.", options: {"1": "Make a reservation", "2": "Cancel a reservation", "3": "Change a reservation", "4": "Parking", "5": "Internet", "6": "Food"}, truth: book cancel change parking wifi food}
  - {choice: "Which queue?", options: {res_new: "questions about booking a room", res_cxl: "cancellations", res_mod: "changes to an existing booking", fac_prk: "the car park", fac_net: "wifi", fnb: "restaurant and room service"}, truth: book cancel change parking wifi food}
  - {noul: "is the intent to make a booking?", truth: book}
  - {noul: "is the intent asking about when something happens?", truth: when}
  - {noul: "is the intent related to pets?", truth: pets}
  - {noul: "Is the guest asking how much something costs?", truth: price}
  - {noul: "Do they want to change an existing reservation?", truth: change}
  - {noul: "Is something not working or wrong?", truth: problem}
  - {noul: "Does the guest's message concern parking?", truth: parking}
  - {noul: "Whether the guest wants to cancel", truth: cancel}
  - {noul: "Is it for the kitchen?", when_true: "The guest asks about food or drink.", when_false: "The guest asks about something else.", truth: food}
  - {noul: "Does the guest want to cancel?", when_true: "a cancellation request", truth: cancel}
