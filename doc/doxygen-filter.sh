#!/bin/sh
# Prints a page of the manual for Doxygen, whose site has other addresses than the checkout.
#
# doc/guides/lua.md gets the label manual-guides-lua, and its heading "Nested tables" the label
# manual-guides-lua--nested-tables. Links become references to those, which Doxygen checks.
root=$(cd "$(dirname "$0")/.." && pwd)

awk -v page="${1#"$root"/}" '
function label(path) {
    sub(/^doc\//, "", path)
    sub(/\.md$/, "", path)
    gsub(/\//, "-", path)
    return "manual-" path
}

function anchor(heading) {
    heading = tolower(heading)
    sub(/^#+ /, "", heading)
    gsub(/[^a-z0-9_ -]/, "", heading)
    gsub(/ /, "-", heading)
    return heading
}

function reference(target,    parts, path) {
    split(target, parts, "#")
    if (parts[1] ~ /\.(c|cpp|h|lua|py)$/) {
        sub(/.*\//, "", target)
        return "@ref " target
    }
    if (parts[1] != "" && parts[1] !~ /\.md$/)
        return target
    path = page
    if (parts[1] != "")
        sub(/[^\/]+$/, parts[1], path)
    while (sub(/[a-z]+\/\.\.\//, "", path))
        continue
    return "@ref " label(path) (parts[2] == "" ? "" : "--" parts[2])
}

/^```/ { in_code = !in_code }
in_code { print; next }

/^# / && page != "README.md" { $0 = $0 " {#" label(page) "}" }
/^##+ / && page != "README.md" { $0 = $0 " {#" label(page) "--" anchor($0) "}" }

# The table of the README makes its pages subpages, which puts the site in its order.
page == "README.md" && match($0, /\| \[[^]]+\]\(doc\/[a-z\/-]+\.md\)/) {
    split(substr($0, RSTART + 3, RLENGTH - 4), link, /\]\(/)
    subpage = "| @subpage " label(link[2]) " \"" link[1] "\""
    $0 = substr($0, 1, RSTART - 1) subpage substr($0, RSTART + RLENGTH)
}

{
    for (rest = $0; match(rest, /\]\([^ )]+\)/); rest = substr(rest, after)) {
        after = RSTART + RLENGTH
        printf "%s", substr(rest, 1, RSTART + 1)
        printf "%s)", reference(substr(rest, RSTART + 2, RLENGTH - 3))
    }
    print rest
}' "$1"
