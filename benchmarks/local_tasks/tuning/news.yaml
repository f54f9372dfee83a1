texts: |
  world death | Floods kill at least 40 in northern provinces as rescue teams struggle to reach cut-off villages.
  sports | Late header sends United into the cup semi-final after a tense night at home.
  business up | Retailer's shares jump 9% as quarterly profit beats forecasts.
  tech | Researchers unveil a battery that charges in five minutes using a new silicon anode.
  world vote | Opposition claims victory in presidential run-off; the incumbent demands a recount.
  sports | Teenager stuns top seed in straight sets to reach her first final.
  business | Airline to cut 3,000 jobs as fuel costs bite.
  tech | Browser update patches a flaw that let attackers read saved passwords.
  world | Peace talks resume in Geneva after a month of border clashes.
  sports | Veteran quarterback signs a two-year, $40 million extension.
  business | Central bank holds rates steady but warns that inflation is not beaten.
  tech | Space telescope spots water vapour on a distant rocky planet.
  world death | Car bomb outside a police station leaves twelve dead, officials say.
  sports death | Former heavyweight champion, who defended his title nine times, dies at 81.
  business up | Oil climbs above $90 a barrel on supply worries.
  tech | Open-source database adds vector search in its latest release.
  world vote | Voters head to the polls in a referendum on the new constitution.
  sports | Rain halts play with the tourists on 212 for 4.
  business | Two of the largest grocers agree a $12 billion merger.
  tech | Phone maker shows off a folding handset with a brighter screen.
  world | Prime minister expels three diplomats over spying claims.
  sports | Sprinter banned for four years after failed doping test.
  business up | Stocks close at a record high, led by banks.
  tech | Gene therapy restores hearing in a small trial, scientists report.
questions:
  - {choice: "What is the topic of the article?", options: {World: null, Sports: null, Business: null, Sci/Tech: null}, truth: world sports business tech}
  - {choice: "Which section?", options: {opt_1: "international news, politics and conflict", opt_2: "sport", opt_3: "companies, markets and the economy", opt_4: "science and technology"}, truth: world sports business tech}
  - {choice: "Pick the desk.", options: {world: "News about governments, wars and disasters.", sports: null, business: "Use this for stories on companies or the economy.", sci_tech: null}, truth: world sports business tech}
  - {choice: "Topic?", options: {sports: null, finance: null, other: null}, truth: sports business *}
  - {noul: "Is this article about sports?", truth: sports}
  - {noul: "Did anyone die?", truth: death}
  - {noul: "Is an election or a vote being reported?", truth: vote}
  - {noul: "Have prices or shares gone up?", truth: up}
  - {noul: "Decide if this belongs in the science and technology section.", truth: tech}
  - {noul: "Business news?", when_true: "about companies, markets or the economy", truth: business}
