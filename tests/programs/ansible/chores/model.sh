#!/bin/sh
# A model that answers only if it has been handed what it needs.
case $(cat) in
  *"The answer to judge"*) echo '{"pass": true, "reason": "It adds up."}' ;;
  *"Weigh each"*'{"crates":["a","b"]}'*) echo '{"weights": [1, 2]}' ;;
  *"Weigh each"*'{"crates":["c"]}'*) echo '{"weights": [3]}' ;;
  *"Sum up"*'{"weights":[1,2,3]}'*) echo '{"sum.json": {"kg": 6}, "out/sum.md": "# Three crates"}' ;;
  *"It prints the sum"*'"kg":6'*) echo '{"verdict": "passed"}' ;;
  *"one person can carry"*'"kg":6'*) echo '{"holds": true}' ;;
  *) echo "Done: it has been restarted." ;;
esac
