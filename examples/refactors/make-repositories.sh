#!/bin/sh
# Makes three small repositories in the current folder, each with ten scripts to tidy.
set -eu

repository() (
    git init -qb main "$1"
    cd "$1"
    shift
    for name; do
        printf 'echo \140echo %s\140\n' "$name" >"$name"
    done
    cat >test.sh <<END
for name in $*; do [ "\$(sh "\$name")" = "\$name" ] || exit 1; done
END
    git add .
    git -c user.name=example -c user.email=example@example.invalid commit -qm "Add the scripts"
)

repository api auth cache errors health limits orders routes search session users
repository web assets banner cart footer forms header login menu pages theme
repository cli args colours config help output paths prompt status update version
