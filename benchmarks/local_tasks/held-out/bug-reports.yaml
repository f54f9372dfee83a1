texts: |
  bug major crash version | Since 3.2.0 the app segfaults on start-up on every machine we have. Nobody can work.
  feature | It would be great if the editor had a dark theme.
  question | How do I configure a proxy for the command-line tool?
  docs | The README still shows the old flag name in its install section.
  bug minor | The tooltip on the save icon is two pixels off centre.
  feature offer | Please add export to CSV. Happy to open a pull request if you agree.
  question version | Does version 2.8 run on Python 3.12, or should I wait?
  bug major security | Any logged-in user can read other people's invoices by changing the id in the URL.
  docs offer | The API reference has no example for pagination. I can write one.
  bug moderate workaround | Uploads over 10 MB fail in Safari. Using Firefox gets around it for now.
  feature | Support for single sign-on would let us roll this out company-wide.
  question | What is the difference between a workspace and a project?
  bug major | Running the migration wiped the users table. We lost all our accounts.
  docs | Typo in the tutorial, chapter 4: "recieve".
  bug moderate crash workaround version | On v1.9 the viewer crashes when I open two PDFs at once. Opening them one at a time works.
  feature | Could we get keyboard shortcuts for switching tabs?
  bug minor | The footer still says 2024.
  question | Is there a recommended way to run this behind nginx?
  bug major security offer | The login form is open to SQL injection. I have a patch ready.
  bug moderate | Sorting by date sometimes puts December before November.
  feature | Let admins set a default time zone for new members.
  docs | The link to the contributing guide gives a 404.
questions:
  - {choice: "What type of issue is this?", options: {bug: null, feature_request: null, question: null, documentation: null}, truth: bug feature question docs}
  - {choice: "Label the issue.", options: {kind/bug: "Something isn't working", kind/enhancement: "New feature or request", kind/question: "Further information is requested", kind/docs: "Improvements or additions to documentation"}, truth: bug feature question docs}
  - {choice: "Triage", options: {A: "Reports a defect in the software.", B: "Proposes new functionality.", C: "Asks how to do something.", D: "Points out a problem in the docs."}, truth: bug feature question docs}
  - {choice: "Which kind?", options: {defect: "the software misbehaves", idea: "a suggestion for a new feature", other: null}, truth: bug feature *}
  - {score: "How severe is the bug?", levels: [minor, moderate, critical], truth: minor moderate major}
  - {score: "What is the severity?", levels: [Low, Medium, High], truth: minor moderate major}
  - {score: "Impact", levels: ["Only the appearance is affected.", "A feature misbehaves in some cases.", "Data is lost or exposed, or nothing works."], truth: minor moderate major}
  - {noul: "Is this a bug report?", truth: "bug,?docs"}
  - {noul: "Does the program crash?", truth: crash}
  - {noul: "Could this be a security vulnerability?", truth: security}
  - {noul: "Has the reporter found a workaround?", truth: workaround}
  - {noul: "Tell me whether the author offers to contribute.", truth: offer}
  - {noul: "Is a version number given?", truth: version}
  - {noul: "Feature request?", truth: feature}
  - {noul: "Should we page someone?", when_true: "A critical failure, data loss or a security hole.", when_false: "Anything less serious.", truth: major}
  - {noul: {field: labels, question: "Which labels apply?", option: security}, truth: security}
  - {noul: {field: labels, question: "Which labels apply?", option: "docs: the documentation needs a change"}, truth: docs}
