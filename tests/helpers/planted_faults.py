"""Making a store hold what an engine that errs would write."""

from streamguard.store.writer import Writer


def staging(monkeypatch, table, fault):
    stage = Writer.stage
    monkeypatch.setattr(
        Writer, "stage", lambda w, name, t: stage(w, name, fault(t) if name == table else t)
    )


def with_column(name, change):
    def fault(rows):
        values = change(rows[name]).cast(rows[name].type)
        return rows.set_column(rows.column_names.index(name), name, values)

    return fault
