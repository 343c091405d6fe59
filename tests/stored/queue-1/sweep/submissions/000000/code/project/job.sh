exec sleep "$SECONDS_TO_RUN"
