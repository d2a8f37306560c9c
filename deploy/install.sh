#!/usr/bin/env bash
# Installs or upgrades Pilotage as a systemd service. It keeps the configuration, the maps and
# the recordings, and it never starts the service.
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)
program=/opt/pilotage
config=/etc/pilotage/pilotage.toml
data=/var/lib/pilotage
unit=/etc/systemd/system/pilotage.service
launcher=/usr/local/bin/pilotage

fail() {
    echo "error: $*" >&2
    exit 2
}

has_systemd() { [[ -d /run/systemd/system ]]; }

install_program() {
    # Two slots, so that an upgrade that fails leaves the working version in place.
    local slot=a backend=cpu
    [[ $(readlink "$program/current") == a ]] && slot=b
    [[ -e /etc/nv_tegra_release ]] && backend=tensorrt
    echo "Installing into $program/$slot. The downloads take a few minutes." >&2
    bash "$here/runtime.sh" "$program/$slot" "$backend"
    ln -sfn "$slot" "$program/current"
    ln -sfn "$program/current/bin/pilotage" "$launcher"
}

install_service() {
    getent passwd pilotage >/dev/null ||
        useradd --system --user-group --home-dir "$data" --shell /usr/sbin/nologin pilotage
    local group
    for group in dialout video render debug; do # JetPack 7 gives some GPU nodes to debug
        if getent group "$group" >/dev/null; then usermod --append --groups "$group" pilotage; fi
    done
    install -d -o pilotage -g pilotage "$data"
    if [[ ! -e $config ]]; then
        "$launcher" init --output "$config" --data "$data" >/dev/null
        chgrp pilotage "$config"
        chmod 640 "$config" # a camera's address may hold a password
    fi
    install -D -m 644 "$here/pilotage.service" "$unit"
    if has_systemd; then systemctl daemon-reload; fi
}

build_engines() {
    # Once this folder exists, the service and every user look for the engines there.
    runuser -u pilotage -- mkdir -p "$data/engines"
    (cd "$data" && runuser -u pilotage -- env -u PILOTAGE_ENGINES HOME="$data" "$launcher" engines build) ||
        fail "Pilotage is installed, but not its engines. Mend the fault above, then run:" \
            "sudo -u pilotage pilotage engines build"
}

uninstall() {
    if has_systemd && [[ -e $unit ]]; then systemctl disable pilotage; fi
    rm -rf "$program" "$launcher" "$unit"
    if has_systemd; then systemctl daemon-reload; fi
    echo "Removed. $config, $data and the user pilotage are kept."
}

case "$*" in
"" | --uninstall) ;;
-h | --help) echo "usage: sudo $0 [--uninstall]" && exit ;;
*) fail "The only option is --uninstall." ;;
esac
((EUID == 0)) || fail "This needs root. Run it with sudo."
command -v apt-get >/dev/null || fail "This needs Ubuntu or Debian. Elsewhere, see docs/install.md."
if has_systemd && systemctl is-active --quiet pilotage; then
    fail "Pilotage is running. With the aircraft on the ground, run: sudo systemctl stop pilotage"
fi
if [[ $* == --uninstall ]]; then
    uninstall
    exit
fi

install_program
install_service
build_engines
cat <<END

Installed. Next, as docs/deployment.md explains:
  1. Put the map in $data/site.pack and the lens in $data/camera.json.
  2. sudoedit $config
  3. sudo -u pilotage pilotage doctor --config $config
  4. sudo systemctl enable --now pilotage
END
