# What the checks that follow docs/install.md share. Source it at the root, with `python` set.
root=$PWD
work=$root/build/installs
pins=$work/pins.txt
without_torch=$work/without-torch

# recipe HEADING LANGUAGE prints a code block of the page.
recipe() { "$python" "$root/tests/support/install_page.py" "$@"; }

# follow HEADING PATH runs the commands under that heading, with only the programs on that PATH.
follow() {
    local commands
    commands=$(recipe "$1" sh)
    # Newer releases of pip constrain the build tools by a setting of their own.
    PIP_CONSTRAINT=$pins PIP_BUILD_CONSTRAINT=$pins PIP_QUIET=1 PATH=$2 "$BASH" -euc "$commands"
}
