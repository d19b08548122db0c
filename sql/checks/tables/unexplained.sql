-- Labels and features take each unexplained move for an adjustment of its own size.
UPDATE updates SET
    bid = bid / ratio, ask = ask / ratio, mid = mid / ratio, factor = factor * ratio,
    bid_size = bid_size * ratio, ask_size = ask_size * ratio
FROM (
    SELECT u.number, r.ratio
    FROM updates AS u ASOF JOIN rescalings AS r ON u.symbol = r.symbol AND u.time >= r.time
) AS found
WHERE updates.number = found.number;
