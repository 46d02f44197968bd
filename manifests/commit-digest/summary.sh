#!/bin/sh
# The newest 25 of $COMMITS, by author.
set -eu
jq -rn 'env.COMMITS | fromjson
  | .heading,
    (.items[:25] | group_by(.author) | sort_by(-length)[] | "", .[0].author, (.[] | "  \(.commit) \(.subject)")),
    (.total - 25 | select(. > 0) | "", "and \(.) more")'
