#!/bin/sh
# A small MCP server on stdio. Its argument is how many more tools it offers.
tool() { printf '{"name":"%s","description":"Does %s","inputSchema":{"type":"%s"}%s}' "$1" "$1" "${2:-object}" "$3"; }
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
answer() { send "\"id\":$id,\"result\":$1"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }

tools=$(tool look object ',"annotations":{"readOnlyHint":true}')
for name in touch crash hang flood grow form $(seq -f 'extra%g' "${1:-0}"); do tools="$tools,$(tool "$name")"; done
[ -z "$BAD_SCHEMA" ] || tools="$tools,$(tool bad string)"
[ -z "$STARTS" ] || echo started >>"$STARTS"

while read -r line; do
    id=${line#*\"id\":}
    id=${id%%[,\}]*}
    case $line in
    *'"initialize"'*) answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) answer "{\"tools\":[$tools]}" ;;
    *'"name":"look"'*) say "named=${NAMED_TOKEN:+yes} other=${MOCK_KEY:+yes} value=$NAMED_TOKEN in $PWD" ;;
    *'"name":"touch"'*) if touch "$TOUCH"; then say touched; else say 'not touched'; fi ;;
    *'"name":"crash"'*) echo 'out of cheese' >&2 && exit 7 ;;
    *'"name":"hang"'*) sleep 7779 ;;
    *'"name":"flood"'*) cat /dev/zero ;;
    *'"name":"grow"'*)
        tools="$tools,$(tool new)"
        send '"method":"notifications/tools/list_changed"'
        say grown
        ;;
    *'"name":"form"'*)
        send '"id":"q","method":"elicitation/create","params":{"message":"Which port?","requestedSchema":{"type":"object","properties":{"port":{"type":"integer"}}}}'
        read -r reply && say "$(echo "$reply" | tr -d '"')"
        ;;
    *'"tools/call"'*) say called ;;
    esac
done
