#!/bin/sh
# Adds the verdicts to a file beside the backlog, and prints them for the channel.
set -eu
record=${FILE%.md}.verdicts.md
jq -rn '[env.ITEMS, env.VERDICTS | fromjson] | transpose[]
  | "- \(.[1].verdict): \(.[0].text) (\(.[1].why))" | gsub("[[:cntrl:]]+"; " ")' >"$LOOP_RUN_DIR/verdicts"
# An editor may have left the last line open.
[ ! -s "$record" ] || [ -z "$(tail -c 1 -- "$record")" ] || echo >>"$record"
while IFS= read -r line; do
  # After a crash, some are there already.
  grep -qsxF -e "$line" -- "$record" || printf '%s\n' "$line" >>"$record"
done <"$LOOP_RUN_DIR/verdicts"
printf 'New verdicts, kept in %s:\n' "$record"
cat "$LOOP_RUN_DIR/verdicts"
