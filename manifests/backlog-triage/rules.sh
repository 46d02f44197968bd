#!/bin/sh
# The first rule that has a word of $ITEM gives the verdict. Add your team's own words.
set -eu
jq -n '
  # A word that is denied, as in "no longer crashes" or "not a bug", does not count.
  (env.ITEM | gsub("(\\b(no longer(?! needed)|not|never)|n[\u0027\u2019]t) +((an?|the) +)?(data loss|\\w+)"; " "; "i")) as $item
  | first(
    (["urgent", "security|vulnerab\\w+|CVE|outage|data loss|crash\\w*|leak\\w*|urgent"],
     ["close", "obsolete|duplicate of|wontfix|no longer needed"],
     ["soon", "bugs?|broken|fail\\w*|errors?|wrong|slow\\w*|flaky|regression|fix"],
     ["later", "idea|maybe|someday|nice to have|refactor\\w*|clean ?up|docs?|document\\w*|rename|typos?"])
    as [$verdict, $words]
    | $item | match("\\b(\($words))\\b"; "i") | {$verdict, why: "It says \"\(.string[:40])\"."}
  ) // {verdict: "unclear", why: "No rule has a word of it."}'
