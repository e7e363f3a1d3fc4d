#!/bin/sh
# Makes TEMPORAL_NAMESPACE, with the search attributes of a Run. It is safe to repeat.
set -eu

# The server opens its port before it is ready, and learns of a new namespace some seconds late.
patiently() {
  tries=0
  until "$@"; do
    tries=$((tries + 1))
    [ "$tries" -lt 60 ]
    sleep 1
  done
}

ensure_namespace() {
  temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1 ||
    temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 30d
}

patiently ensure_namespace
patiently temporal operator search-attribute create --namespace "$TEMPORAL_NAMESPACE" \
  --name RowanAgent --type Keyword --name RowanDefinition --type Keyword \
  --name RowanState --type Keyword --name RowanPhase --type Keyword
