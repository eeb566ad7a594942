# borrowing_venv PYTHON FOLDER makes a venv that sees the packages of PYTHON, but not its editable
# copy of this project, so that torch need not be installed again.
borrowing_venv() {
    local where='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$1" -m venv "$2"
    "$1" -c "$where" >"$("$2/bin/python" -c "$where")/borrowed.pth"
}

pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --ignore-installed \
        "${@:2}"
}
