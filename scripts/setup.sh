# shellcheck shell=bash
# Set-up that the other scripts source. It says nothing on standard output, and exits with status 3 if it must stop.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
nvrtc_wheel=$root/build/nvrtc

build_packages=(cmake make gcc g++ pkg-config lemon libxxhash-dev libjansson-dev zlib1g-dev)

say() { echo "evtc: $*" >&2; }

stop() {
    say "$@"
    exit 3
}

# Shows a command's output only if it fails, and leaves standard input unread.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    echo "$output" >&2
    return 1
}

# Packages go by their Debian names, but may have been installed in any way.
has_package() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    g++) command -v "${CXX:-c++}" ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libjansson-dev) pkg-config --exists jansson ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libcriterion-dev) pkg-config --exists criterion ;;
    libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" ;;
    libomp-dev) clang -fopenmp -include omp.h -fsyntax-only -x c /dev/null ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' ;;
    *) command -v "$1" ;;
    esac &>/dev/null
}

require_packages() {
    local package missing=()
    for package; do
        has_package "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || stop "install your system's packages for what Debian calls: ${missing[*]}"
    ((EUID == 0)) || stop "some packages are missing; run: sudo apt-get install ${missing[*]}"
    say "installing ${missing[*]}"
    quietly apt-get update || true # the lists in hand may do
    DEBIAN_FRONTEND=noninteractive quietly apt-get install --yes --no-install-recommends "${missing[@]}" ||
        stop "could not install ${missing[*]}"
}

pip_install() {
    if [[ ! -x $venv/bin/pip ]]; then
        require_packages python3-venv
        quietly python3 -m venv "$venv" || return
    fi
    quietly "$venv/bin/python" -m pip install "$@"
}

require_python_packages() {
    pip_install --requirement "$root/$1" || stop "could not install the Python packages of $1"
}

# Sets test_python to an interpreter with PyTorch and tests/requirements.txt. pip's PyTorch brings gigabytes of CUDA
# libraries, so a machine without a GPU gets conda-forge's build for the CPU if it can.
choose_test_python() {
    local conda=$root/.venv-cpu
    test_python=$venv/bin/python
    if "$test_python" -m pip show torch &>/dev/null; then return; fi
    if ! compgen -G "$conda/conda-meta/torchvision-*" >/dev/null && command -v micromamba >/dev/null &&
        ! nvidia-smi &>/dev/null; then
        say "installing PyTorch for the CPU"
        rm -rf "$conda"
        quietly micromamba create --yes --prefix "$conda" --channel conda-forge python=3.12 pip nomkl \
            'pytorch-cpu>=2.10' torchvision || rm -rf "$conda"
    fi
    if [[ -d $conda/conda-meta ]]; then
        test_python=$conda/bin/python
        quietly "$test_python" -m pip install --requirement "$root/tests/requirements.txt" ||
            stop "could not install the Python packages of tests/requirements.txt"
    else
        say "installing PyTorch"
        pip_install 'torch>=2.10' || stop "could not install PyTorch"
    fi
}

# build FOLDER TARGET [CMAKE OPTION]...
build() {
    quietly cmake -S "$root" -B "$root/$1" "${@:3}" || stop "could not configure the build in $root/$1"
    quietly cmake --build "$root/$1" --target "$2" --parallel "$(nproc)" || stop "the build in $root/$1 failed"
}

use_nvrtc_wheel() {
    local library
    for library in "$nvrtc_wheel"/nvidia/*/lib/libnvrtc.so.*; do
        if [[ -f $library ]]; then export EVTC_NVRTC=${EVTC_NVRTC:-$library}; fi
    done
}

# Asks evtc itself whether it has a usable NVRTC. Without one it can still interpret, so this only warns.
provide_nvrtc() {
    local status=0 wheel='nvidia-cuda-nvrtc==13.0.*'
    use_nvrtc_wheel
    [[ -z ${EVTC_NVRTC:-} ]] || return 0
    "$root/build/evtc" emit -e 'D = accum' --gemm 8x8x8 --format ptx -o /dev/null &>/dev/null </dev/null || status=$?
    ((status == 3)) || return 0
    if [[ $(nvidia-smi 2>/dev/null) == *"CUDA Version: 12."* ]]; then wheel='nvidia-cuda-nvrtc-cu12>=12.5'; fi
    say "installing NVRTC from NVIDIA's wheel"
    (pip_install --upgrade --target "$nvrtc_wheel" "$wheel") || say "could not install $wheel; going on without it"
    use_nvrtc_wheel
}
