#!/bin/sh
# The open items of $FILE: list entries that are neither ticked nor struck out. What is indented under one is its detail.
set -eu
die() { echo "$*" >&2; exit 1; }
command -v jq >/dev/null || die "jq is not installed."
if [ ! -f "$FILE" ] || [ ! -r "$FILE" ]; then die "Cannot read $FILE, from $PWD. Set file in backlog-triage/loop.yaml."; fi

case $(head -c 2 <"$FILE" | od -An -tx1) in
  *'ff fe' | *'fe ff') iconv -f UTF-16 -t UTF-8 ;;
  *) cat ;;
esac <"$FILE" >"$LOOP_RUN_DIR/backlog.md"

whole_path=$(readlink -f -- "$FILE")
jq -Rn --arg file "$whole_path" '
  reduce (inputs | ltrimstr("\ufeff") | rtrimstr("\r")) as $line ({items: []};
    ($line | capture("^(?<indent>\\s*)((?<bullet>[-*+]|\\d+[.)])\\s+)?(?<text>.*?)\\s*$")) as $part
    | if $line | test("^\\s*(```|~~~)") then .in_code |= not
      elif .in_code or ($line | test("^[-*_\\s]*$")) then .
      elif .depth and ($part.indent | length) > .depth then .items[-1].detail += [$part.text]
      elif $part.bullet then .depth = ($part.indent | length) | .items += [{text: $part.text, detail: []}]
      else .depth = null end)
  | if .in_code then error("\($file) has a code fence that is never closed") else .items end
  | if . == [] then error("\($file) has no list. Write each item as a line that starts with a dash") else . end
  | map(select(.text | test("^(\\[[xX]\\]|\\[ \\]$|~~.*~~$)") | not)
    # The intake knows an item by all of this, so it is judged again when its words change, but not when it moves.
    | {$file, text: (.text | ltrimstr("[ ] "))[:300], detail: (.detail | join(" "))[:2000]})
' "$LOOP_RUN_DIR/backlog.md"
