#!/bin/sh
# Sorts the commits' subjects under headings, and follows push-back notes of the form "drop WORDS; add A SENTENCE".
set -eu
cd "$LOOP_RUN_DIR"
# Only the latest notes arrive, and the earlier ones still hold.
printf '%s\n' "${LOOP_FEEDBACK:-}" >"push-back-$(printf %03d "${LOOP_PUSH_BACKS:-0}")"
notes=$(cat push-back-*)
jq -Rrn --arg notes "$notes" '
  def asked($verb): $notes | splits("[;\n]") | capture("^\\s*\($verb):?\\s+(?<what>.*\\S)"; "i").what;
  def heading:
    if test("^\\w+(\\(.*\\))?!:|BREAKING") then "Breaking changes"
    elif test("^(feat|add|support|allow)\\b"; "i") then "Features"
    elif test("^(fix|fixes|fixed|repair|correct)\\b"; "i") then "Fixes"
    else "Other changes" end;
  # A subject must not bring a link or HTML with it.
  def plain: sub("^(feat|fix)(\\([^)]*\\))?!?: *"; "") | gsub("(?<mark>[\\\\<[])"; "\\\(.mark)");

  [asked("drop") | ascii_downcase] as $drop
  | [inputs | select(ascii_downcase as $subject | any($drop[]; inside($subject)) | not)] as $subjects
  | "# \(env.VERSION)",
    (asked("add") | "", .),
    (("Breaking changes", "Features", "Fixes", "Other changes") as $heading
      | [$subjects[] | select(heading == $heading) | "- \(plain)"] | select(. != []) | "", "## \($heading)", "", .[])
' subjects
