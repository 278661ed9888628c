#!/bin/sh
# Installs those of the named programs that are missing, where that is possible without asking for a password.
# A test whose program is still missing skips, or under CI=true fails.
packages=""
# Debian packages Chromium without its windows too. That starts sooner, and uses less CPU.
chromium_package() { grep -qsx ID=debian /etc/os-release && echo chromium-headless-shell || echo chromium; }
for name in "$@"; do
    case $name in
    llama-server)
        if ! command -v llama-server >/dev/null && command -v micromamba >/dev/null; then
            echo "Installing llama.cpp from conda-forge"
            micromamba create --yes --quiet --prefix "$PWD/.tools/llama-env" --override-channels -c conda-forge 'llama.cpp=*=cpu*' &&
                mkdir -p .tools/llama/bin && ln -sf "$PWD/.tools/llama-env/bin/llama-server" .tools/llama/bin/
        fi
        ;;
    bwrap) command -v bwrap >/dev/null || packages="$packages bubblewrap" ;;
    chromium) command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null ||
        packages="$packages $(chromium_package) fonts-liberation" ;;
    postgresql) ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || packages="$packages $name" ;;
    *) PATH="$PATH:/usr/games" command -v "$name" >/dev/null || packages="$packages $name" ;;
    esac
done
if [ -n "$packages" ] && command -v apt-get >/dev/null; then
    [ "$(id -u)" = 0 ] || as_root="sudo -n"
    echo "Installing$packages"
    $as_root apt-get update -qq &&
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi
case $packages in *bubblewrap*)
    if ! command -v bwrap >/dev/null && command -v micromamba >/dev/null; then
        echo "Installing bubblewrap from conda-forge"
        micromamba create --yes --quiet --prefix "$PWD/.tools/bubblewrap" --override-channels -c conda-forge bubblewrap
    fi
    ;;
esac
