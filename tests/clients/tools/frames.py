"""Reflects, reads and writes with SQLAlchemy and pandas, and fails unless a direct connection agrees.

usage: frames.py PORT DIRECT_PORT TURN
"""

import sys

import pandas
import sqlalchemy
from pandas.testing import assert_frame_equal

ORDERS = "SELECT * FROM tpch.tiny.orders ORDER BY orderkey"

port, direct_port, turn = map(int, sys.argv[1:])
segue, direct = (
    sqlalchemy.create_engine(f"trino://pandas@127.0.0.1:{it}/tpch/tiny", connect_args={"max_attempts": 1})
    for it in [port, direct_port]
)

tables = sqlalchemy.inspect(segue).get_table_names()
assert len(tables) == 8 and sorted(tables) == sorted(sqlalchemy.inspect(direct).get_table_names()), tables
nation = sqlalchemy.Table("nation", sqlalchemy.MetaData(), autoload_with=segue)
columns = [f"{column.name} {column.type}" for column in nation.columns]
assert columns == ["nationkey BIGINT", "name VARCHAR(25)", "regionkey BIGINT", "comment VARCHAR(152)"], (
    columns
)
names = pandas.read_sql(sqlalchemy.select(nation.c.name).where(nation.c.nationkey == 21), segue)
assert list(names["name"]) == ["VIETNAM"], names

orders = pandas.read_sql(ORDERS, direct)
assert len(orders) == 15000
assert_frame_equal(pandas.read_sql(ORDERS, segue), orders, check_exact=True)
chunks = list(pandas.read_sql(ORDERS, segue, chunksize=4000))
assert [len(chunk) for chunk in chunks] == [4000, 4000, 4000, 3000]
assert_frame_equal(pandas.concat(chunks, ignore_index=True), orders, check_exact=True)

# The table grows from turn to turn, so a write that was lost or ran twice shows.
copied = orders[["orderkey", "totalprice", "orderdate", "comment"]].head(100 * (turn + 1))
writer = sqlalchemy.create_engine(segue.url.set(database="frames/shop"), connect_args={"max_attempts": 1})
copied.tail(100).to_sql("orders", writer, if_exists="append", index=False, method="multi", chunksize=50)
stored = pandas.read_sql("SELECT * FROM frames.shop.orders ORDER BY orderkey", direct)
assert_frame_equal(stored, copied, check_exact=True)
