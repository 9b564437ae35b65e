#!/bin/sh
# Stands in for `ar` and `lib.exe` during a type check: build scripts want an archive, and nothing links it.
for argument; do
    case $argument in
        -out:*) : >"${argument#-out:}" ;;
        *.a) : >"$argument" ;;
    esac
done
