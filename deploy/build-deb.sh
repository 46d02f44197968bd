#!/bin/bash
# Builds a Debian package for this machine's release and architecture, and prints its path. Needs dpkg-dev.
#   deploy/build-deb.sh [--binary FILE] [--out FOLDER]
# With no --binary, it makes a release build first. DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
umask 022
ROOT=$(cd "$(dirname "$0")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
binary='' out=$TARGET/debian

usage() { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
fail() { echo "build-deb.sh: $1" >&2; exit 1; }
while [ $# -gt 0 ]; do
  [ $# -ge 2 ] || usage
  case $1 in
    --binary) binary=$2 ;;
    --out) out=$2 ;;
    *) usage ;;
  esac
  shift 2
done
command -v dpkg-shlibdeps >/dev/null || fail "dpkg-shlibdeps is missing; install dpkg-dev"

if [ -z "$binary" ]; then
  cargo build --manifest-path "$ROOT/Cargo.toml" --profile dist --locked -p loopbot --features sentry,otlp,temporal
  binary=$TARGET/dist/loopbot
fi
binary=$(realpath -m -- "$binary")
version=$("$binary" --version) || fail "$binary does not run on this machine"
[[ $version == "loopbot "* ]] || fail "$binary is not loopbot"
# To dpkg, `~` marks a version before the release.
version=${version#loopbot } version=${version//-/\~}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/loopbot
put() { install -D -m "$1" "$2" "$tree/$3"; } # MODE FROM TO
completions() { "$binary" completions "$1" >"$work/script" && put 644 "$work/script" "usr/share/$2"; }

put 755 "$binary" usr/bin/loopbot
put 755 "$ROOT/deploy/debian/loopbotctl.sh" usr/sbin/loopbotctl
put 644 "$ROOT/deploy/loopbot.service" lib/systemd/system/loopbot.service
put 644 "$ROOT/deploy/debian/loopbot.toml" etc/loopbot/loopbot.toml
put 600 "$ROOT/deploy/debian/tokens.env" etc/loopbot/tokens.env
install -d "$tree/etc/loopbot/manifests"
completions bash bash-completion/completions/loopbot
completions zsh zsh/vendor-completions/_loopbot
completions fish fish/vendor_completions.d/loopbot.fish
for page in "$ROOT"/docs/*/*.md; do put 644 "$page" "usr/share/doc/loopbot/${page#"$ROOT"/docs/}"; done
put 644 "$ROOT/deploy/loopbot.toml" usr/share/doc/loopbot/examples/loopbot.toml
put 644 "$ROOT/deploy/unconfined.conf" usr/share/doc/loopbot/examples/unconfined.conf
put 644 "$ROOT/deploy/slack-app-manifest.yaml" usr/share/doc/loopbot/examples/slack-app-manifest.yaml
{
  printf 'Under the MIT licence below or, at your option, /usr/share/common-licenses/Apache-2.0.\n\n'
  cat "$ROOT/LICENSE-MIT"
  printf '\nThe program contains the DejaVu font, under this licence.\n\n'
  cat "$ROOT/crates/chart/LICENSE-DEJAVU"
} >"$tree/usr/share/doc/loopbot/copyright"

for script in postinst prerm postrm; do put 755 "$ROOT/deploy/debian/$script.sh" "DEBIAN/$script"; done
printf '/etc/loopbot/%s\n' loopbot.toml tokens.env >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr lib -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
# dpkg-shlibdeps works only in what looks like a source package.
: >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/loopbot/usr/bin/loopbot)
architecture=$(dpkg --print-architecture)
cat >"$tree/DEBIAN/control" <<END
Package: loopbot
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-loopbot} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$tree" | cut -f1)
Depends: ${libraries:+${libraries#*=}, }adduser, ca-certificates, openssh-client
Recommends: dbus, git, systemd
Section: admin
Priority: optional
Description: ops loops that people steer from Slack and Telegram
 loopbot inspects hosts over ssh, posts the exact commands for a fix to chat,
 and runs them once someone presses Approve.
END

mkdir -p -- "$out"
package=$out/loopbot_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" >/dev/null
echo "$package"
