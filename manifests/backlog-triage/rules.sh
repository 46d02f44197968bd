#!/bin/sh
# The first rule that has a word of $ITEM gives the verdict. Add your team's own words.
jq -n '
  first(
    (["urgent", "security|vulnerab\\w+|CVE|outage|data loss|crash\\w*|leak\\w*|urgent"],
     ["close", "obsolete|duplicate of|wontfix|no longer needed"],
     ["soon", "bugs?|broken|fail\\w*|errors?|wrong|slow\\w*|flaky|regression|fix"],
     ["later", "idea|maybe|someday|nice to have|refactor\\w*|clean ?up|docs?|document\\w*|rename|typos?"])
    as [$verdict, $words]
    | env.ITEM | match("\\b(\($words))\\b"; "i") | {$verdict, why: "It says \"\(.string[:40])\"."}
  ) // {verdict: "unclear", why: "No rule has a word of it."}'
