"""The built-in SQL grammar and the manual's recipe for it, with SQLite as the judge."""

import re
import sqlite3
from contextlib import closing

import pytest
from helpers import ROOT

from transformers_cfg import Grammar

SQL = Grammar.builtin("sql")
SUBSET = Grammar.from_file(ROOT / "grammars/sql.gbnf")
SYNTAX_ERROR = re.compile("syntax error|unrecognized token|incomplete input")
# The faults that depend on the number of outputs, or on whether the query is an aggregate one.
BEYOND_A_GRAMMAR = re.compile(
    "term out of range|term does not match any column|same number of result columns"
    "|sub-select returns|row value misused|misuse of aggregate"
    "|aggregate functions are not allowed in the GROUP BY|misuse of window function"
)

EVERYDAY = [
    """SELECT c.name, COUNT(*) AS n
FROM customers AS c LEFT JOIN orders AS o ON o.customer = c.id
WHERE c.city IN ('Oslo', 'Côte d''Or') AND NOT EXISTS (SELECT 1 FROM orders WHERE id = c.id)
GROUP BY c.name HAVING SUM(o.total) BETWEEN 1 AND 9.5 ORDER BY n DESC LIMIT 10;""",
    "SELECT c.name FROM customers c",
    "select count(*) from orders where total>=1e3 and customer<>-1",
    "SELECT total*id, total-1, total - -1, -total/2, 'a'||id FROM orders",
    "SELECT ROUND(AVG(total), 2) average, max(id, 3), COUNT(DISTINCT customer) FROM orders",
    "SELECT CASE WHEN total > 9 THEN 'big' WHEN total IS NULL THEN '?' ELSE 'low' END FROM orders",
    "SELECT CASE id WHEN 1 THEN 'one' END AS word, CAST(id AS TEXT) FROM orders",
    "WITH big AS (\n  SELECT * FROM orders WHERE total > 9\n)\nSELECT big.* FROM big",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 9) SELECT i FROM n",
    "SELECT id FROM orders UNION SELECT id FROM customers EXCEPT SELECT 1 ORDER BY 1 LIMIT 1, 2",
    "SELECT T1.Name FROM Customers AS T1 INNER JOIN orders AS T2 ON T1.ID = T2.customer",
    "SELECT * FROM customers LEFT OUTER JOIN orders USING (id) CROSS JOIN (SELECT 1) x",
    "SELECT strftime('%Y', 'now'), COALESCE(city, name, ''), SUBSTR(name, 1, 2) FROM customers",
    "SELECT name FROM customers WHERE name NOT LIKE 'a!%' ESCAPE '!' AND city IS NOT NULL",
    "SELECT name FROM customers ORDER BY name COLLATE NOCASE DESC NULLS LAST LIMIT 5 OFFSET 5",
    "SELECT id FROM orders WHERE total > (SELECT avg(total) FROM orders) OR id NOT IN (1,2)",
    "SELECT ROW_NUMBER() OVER (PARTITION BY customer ORDER BY total DESC) AS place FROM orders",
    "SELECT sum(total) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM orders",
    "SELECT lag(total, 1) over (order by id), sum(sum(total)) OVER () FROM orders GROUP BY id",
    "SELECT total FROM orders NATURAL JOIN customers WHERE name NOT GLOB 'a*'",
    'SELECT "group", `total`, id AS order_id, id AS left FROM orders',
]
INVALID = [
    "SELECT *",
    "SELECT FROM orders",
    "SELECT id FROM orders where",
    "SELECT id FROM orders LEFT",
    "SELECT group FROM orders",
    "SELECT id FROM orders WHERE count(*) > 1",
    "SELECT max(sum(total)) FROM orders",
    "SELECT id FROM orders GROUP BY id HAVING rank() OVER () = 1",
    "SELECT rank() FROM orders",
    "SELECT round(1, 2, 3)",
    "SELECT (SELECT 1, 2)",
    "SELECT (1--1)",
    "SELECT 1 LIMIT 1 UNION SELECT 2",
    "SELECT 'a' GLOB 'b' ESCAPE '!'",
    "SELECT count(DISTINCT id) OVER () FROM orders",
    "SELECT 1 FROM orders NATURAL JOIN customers ON 1",
    "ſELECT 1",
]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """The names of docs/sql.md, up to where it loads a model. Its file has an awkward table too."""
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as database:
        its_columns = '"a b", "select" REFERENCES Orders (id), é, TOTAL, old REFERENCES gone (id)'
        database.execute(f'CREATE TABLE "order ""x""" ({its_columns})')
    page = (ROOT / "docs/sql.md").read_text("utf-8")
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)[:-1]:
        exec(block, names)
    with closing(names["database"]):
        yield names


def error_of(database, query):
    try:
        database.execute("EXPLAIN " + query)
    except sqlite3.Error as error:
        return str(error)
    return ""


def test_everyday_queries(recipe, llama3):
    database = recipe["database"]
    assert [query for query in EVERYDAY if error_of(database, query)] == []
    assert [query for query in INVALID if not error_of(database, query)] == []
    assert llama3.mistakes(SQL, {"accept": EVERYDAY, "reject": INVALID}) == []


def test_sqlite_finds_no_syntax_error_in_random_queries(recipe):
    for query in map(SQL.sample, range(400)):
        assert not SYNTAX_ERROR.search(error_of(recipe["database"], query)), query


def test_a_word_is_a_name_only_where_sqlite_reads_it_as_one(recipe):
    words = set(re.findall("[a-z_]+", (ROOT / "grammars/sql.lark").read_text("utf-8").lower()))
    forms = ["SELECT ({0}) FROM {0}", "SELECT {0}.{0} FROM t {0}", "SELECT 1 {0}, 2 AS {0}"]
    queries = [form.format(word) for word in sorted(words) for form in forms]
    accepted = list(filter(SQL.accepts, queries))
    assert 0 < len(accepted) < len(queries)
    assert [q for q in accepted if SYNTAX_ERROR.search(error_of(recipe["database"], q))] == []


def test_what_runs_of_the_gbnf_subset_is_in_the_built_in_grammar(recipe):
    rules = {"name": "id", "source": "orders", "function": "MAX"}
    subset = Grammar.from_file(ROOT / "grammars/sql.gbnf", rules=rules)
    valid = [q for q in map(subset.sample, range(400)) if not error_of(recipe["database"], q)]
    assert len(valid) > 50
    assert [query for query in valid if not SQL.accepts(query)] == []


def test_the_gbnf_subset_has_no_syntax_error_but_keywords_as_names(recipe):
    for query in map(SUBSET.sample, range(150)):
        error = error_of(recipe["database"], query)
        assert re.search('near "[a-z]', error) or not SYNTAX_ERROR.search(error), query


def test_the_recipe_ignores_the_case_of_names_as_sqlite_does(recipe):
    table = '"order ""x"""'
    clause = f'FROM {table} JOIN orders ON {table}."select" = orders.id'
    assert recipe["queries"].accepts(f"SELECT orders.total {clause}")
    assert "ambiguous" in error_of(recipe["database"], f"SELECT total {clause}")
    assert not recipe["queries"].accepts(f"SELECT total {clause}")


def test_samples_of_the_recipe_run_against_the_file(recipe):
    database, ran = recipe["database"], []
    for query in map(recipe["queries"].sample, range(400)):
        if error := error_of(database, query):
            assert BEYOND_A_GRAMMAR.search(error), query
        else:
            database.execute(query).fetchall()
            ran.append(query)
    assert len(ran) > 150
    for part in (" JOIN ", '"select"', "city", "total"):
        assert any(part in query for query in ran)
