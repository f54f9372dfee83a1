texts: |
  track | where's my parcel? it was due monday
  return size | these jeans are too tight, how do i send them back
  cancel | ordered the wrong thing five minutes ago, please stop it
  address | I've moved, can you ship it to 4 Mill Lane instead
  damaged | the mug arrived with its handle snapped off
  human rude | stop with the stupid bot answers and get me a real person
  stock size | will you get the green coat in medium again
  track number | any update on order 55120?
  return | I changed my mind about the lamp and want to return it
  cancel number | cancel #90417 please
  address | I typed the wrong postcode at checkout
  damaged rude | box was soaked and the books are ruined, you useless lot
  human | can I talk to someone on the phone
  stock | is the oak desk available or sold out
  track rude | two bloody weeks and still nothing. are you people asleep
  return number size | order 31877, shoes are a size too big, need a returns label
  cancel | I don't want the subscription box that's about to ship
  address | please deliver to my office rather than my home
  damaged number | screen was cracked when I opened it, order no. 66021
  human | agent please
  stock | when are the blue ones back in
questions:
  - {choice: "What is the shopper's intent?", options: {track_order: null, return_item: null, cancel_order: null, change_address: null, damaged_item: null, talk_to_human: null, check_stock: null}, truth: track return cancel address damaged human stock}
  - {choice: "Choose the flow.", options: {WISMO: "The customer wants to know where their order is.", RMA: "The customer wants to send something back.", CXL: "The customer wants to cancel an order.", ADDR: "The customer wants delivery to a different address.", DMG: "The item arrived damaged.", ESC: "The customer wants a human agent.", INV: "The customer asks if an item is in stock."}, truth: track return cancel address damaged human stock}
  - {choice: "Which tool should be called?", options: {trackOrder: "Look up the status of a delivery.", startReturn: "Start a return.", cancelOrder: "Cancel an order.", updateAddress: "Update the shipping address.", reportDamage: "Report a broken item.", handOff: "Transfer to a human agent.", getStock: "Check whether a product is available."}, truth: track return cancel address damaged human stock}
  - {choice: "Intent?", options: {tracking: "asking where an order is", returns: "sending an item back", cancellation: "stopping an order", unknown: "none of the other intents"}, truth: track return cancel *}
  - {noul: "is the user asking to speak to a human?", truth: human}
  - {noul: "Does the message include an order number?", truth: number}
  - {noul: "Is the customer being rude?", truth: rude}
  - {noul: "Was the item damaged on arrival?", truth: damaged}
  - {noul: "is the intent to ask about the availability of a product?", truth: stock}
  - {noul: "Do we need to update the delivery address?", truth: address}
  - {noul: "Customer wants to cancel", truth: cancel}
  - {noul: "Sizing", when_true: "clothing or shoe sizes", truth: size}
  - {noul: "Is everything fine with the goods?", when_false: "The goods arrived broken.", truth: "!damaged,?return"}
