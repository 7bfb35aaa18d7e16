# shellcheck shell=sh disable=SC2154  # The run script sets `here`.
# What the run script of each model sources, once it has set `here` to its own folder.
core=$here/../model-core

# One folder for each version of the sources, so that programs which share an adapter agree on its layout.
home=${XDG_CACHE_HOME:-$HOME/.cache}/$(basename "$here")
build=$home/$(cat "$core"/* "$here"/*.[ch] "$here/run" | cksum | cut -d' ' -f1)

compile() { ${CC:-cc} -O2 -g -Wall -Werror "$@"; }

# compile_model SOURCE...   Takes the adapter's own sources.
compile_model() {
	compile -fno-strict-aliasing -shared -fPIC -fvisibility=hidden -Wl,-z,now -pthread -I "$here" \
		-o "$build/model.so" "$core"/*.c "$@" -ldl
}

# put PATH TEXT   Writes a file of the sysfs tree that `sys` names.
put() { mkdir -p "$(dirname "$sys/$1")" && echo "$2" >"$sys/$1"; }

# put_device NAME VENDOR DEVICE GID   Makes a tree with one PCI card, whose ids are four capital hex digits each.
put_device() {
	verbs=class/infiniband_verbs card=devices/pci0000:00/0000:00:1f.0 device=infiniband/$1
	put $verbs/abi_version 6
	put $verbs/uverbs0/abi_version 1
	put $verbs/uverbs0/ibdev "$1"
	put $verbs/uverbs0/dev 1:3 # /dev/null
	put $card/modalias "pci:v0000$2d0000$3sv0000$2sd00000000bc02sc07i00"
	put $card/vendor "$(printf '0x%04x' "0x$2")"
	put $card/device "$(printf '0x%04x' "0x$3")"
	put "$card/$device/ports/1/gids/0" "$4"
	put "$card/$device/ports/1/pkeys/0" 0xffff
	# Links as in the real tree: UCX follows them to learn what the card is.
	mkdir -p "$sys/class/infiniband"
	ln -sfn "$sys/$card/$device" "$sys/class/$device"
	ln -sfn "$sys/$card" "$sys/$card/$device/device"
}

# Calls the run script's make_all, unless this version has been built.
build_once() {
	(umask 077 && mkdir -p "$build")
	(
		flock 9
		if [ ! -e "$build/done" ]; then
			make_all
			touch "$build/done"
		fi
	) 9>"$build/lock"
}

# launch COMMAND...
launch() {
	export SYSFS_PATH="$sys" LD_PRELOAD="$build/model.so${LD_PRELOAD:+ $LD_PRELOAD}"
	export UCX_MEM_EVENTS=no # UCX's memory hooks would take mmap past the model
	exec "$@"
}
