#!/bin/sh
# Prints a page of the manual for Doxygen, whose site has other addresses than the checkout.
name=$(basename "$1" .md)
label="1s/\$/ {#manual-$name}/"
[ "$name" != README ] || label=

# The README's table makes its pages subpages, which puts the site in its order. Links lose
# the backquotes that Doxygen would print, and those named for a file get its title.
# shellcheck disable=SC2016
sed -E -e "$label" \
    -e 's,^\| \[([^]]+)\]\(doc/([a-z-]+)\.md\),| @subpage manual-\2 "\1",' \
    -e 's,\[`([^`]+)`([^]]*)\]\(,[\1\2](,g' \
    -e 's,\[([a-z-]+)\.md\]\([a-z-]+\.md\),@ref manual-\1,g' \
    -e 's,\]\((doc/)?([a-z-]+)\.md(#[a-z-]+)?\),](@ref manual-\2),g' \
    -e 's,\]\([a-z./]+/([a-z_.]+\.(c|cpp|h|lua|py))\),](@ref \1),g' \
    "$1"
