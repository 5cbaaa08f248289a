"""Random subqueries must get PostgreSQL's answer, by joins. TARN_SEED and TARN_QUERIES choose the round."""

from dataclasses import replace

import pytest
from random_subqueries import SubqueryGenerator
from test_against_postgres import QUERIES, SEED, ask, difference

# Each takes several times as long as a plain query.
SUBQUERIES = QUERIES // 2
PER_ROW = "Subquery for each row"
# A second row from a scalar subquery, and division by zero.
INTENDED_ERRORS = ("21000", "22012")
# Failures beyond these are listed without their answers.
SHOWN_IN_FULL = 10


def same_class(ours, theirs):
    return ours.state[:2] == theirs.state[:2]


def fault(db, query, theirs):
    """What is wrong with tarn's answer or plan, and that answer or plan; or else None."""
    ours = ask(db, query)
    if not same_class(ours, theirs):
        return f"{ours.state or 'rows'} in place of {theirs.state or 'rows'}", ours
    if what := difference(query, ours, theirs):
        return f"other {what}", ours
    plan = ask(db, replace(query, sql=f"EXPLAIN {query.sql}"))
    # Planning may already meet the error that the query ends in.
    if plan.state and not same_class(plan, theirs):
        return "EXPLAIN fails", plan
    return ("a plan for each row", plan) if PER_ROW in str(plan) else None


def report(failures, setup):
    parts = [f"{len(failures)} queries failed with TARN_SEED={SEED}. The shortest are first."]
    for rank, (number, sql, what, ours, theirs) in enumerate(sorted(failures, key=lambda failure: len(failure[1]))):
        answers = f"\n  tarn: {ours}\n  PostgreSQL: {theirs}" if rank < SHOWN_IN_FULL else ""
        cause = f" ({ours.message.splitlines()[0][:200]})" if ours.message and not answers else ""
        parts.append(f"-- Query {number}: {what}{cause}\n{sql};{answers}")
    return "\n\n".join([*parts, "-- The tables\n" + ";\n".join(setup) + ";"])


def test_random_subqueries_become_joins_with_the_answers_of_postgres(db, postgres):
    generator = SubqueryGenerator(SEED)
    for statement in [*generator.setup, "SET statement_timeout = '60s'"]:
        db.execute(statement)
        postgres.execute(statement)
    failures, rejected, varied = [], [], 0
    for number in range(SUBQUERIES):
        query = generator.query()
        theirs = ask(postgres, query)
        if theirs.state and theirs.state not in INTENDED_ERRORS:
            rejected.append(f"{query.sql}\n  {theirs}")
            continue
        varied += len({str(row[-1]) for row in theirs.rows}) > 1
        if found := fault(db, query, theirs):
            failures.append((number, query.sql, *found, theirs))
        # The query that ended the server is among the failures.
        if db.closed:
            break
    if failures:
        pytest.fail(report(failures, generator.setup), False)
    assert len(rejected) <= 0.02 * SUBQUERIES + 1, "PostgreSQL rejects too many queries:\n" + "\n".join(rejected[:10])
    assert varied >= 0.4 * SUBQUERIES - 5, "too few answers have rows that differ from each other"
