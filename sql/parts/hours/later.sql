-- Days without trading do not count.
greatest(($1) + ($2), {{on_wall: {{on_trading_clock: $1}} + ($2)}})
