-- For the checks: a rule that must take its steps one at a time. $1 has the columns `chain`,
-- `place` (consecutive within a chain), `step` and `start`, which is the first state of the chain.
-- A step is marked if $2 holds of it and of `state`. The state's fields then become $3, else $4.
-- This gives the `place` of each marked step. Steps are taken 256 at a time, since each one copies
-- the list of marks.
(WITH RECURSIVE _chunks AS MATERIALIZED (
    SELECT
        chain, place >> 8 AS chunk, arg_min(start, place) AS start,
        list(struct_insert(step, place := place) ORDER BY place) AS steps
    FROM $1
    GROUP BY chain, chunk
), _taken AS (
    SELECT chain, min(chunk) AS chunk, struct_insert(arg_min(start, chunk), marks := []::BIGINT[]) AS reached
    FROM _chunks
    GROUP BY chain
    UNION ALL
    SELECT chain, chunk + 1, list_reduce(
        steps,
        lambda state, step: if($2, {$3, marks: list_append(state.marks, step.place)}, {$4, marks: state.marks}),
        struct_update(reached, marks := []::BIGINT[])
    )
    FROM _taken JOIN _chunks USING (chain, chunk)
)
SELECT unnest(reached.marks) AS place FROM _taken)
