"""The schema of every record that a file can hold."""

from sparsemlp._serialization.records import data, model

SCHEMAS_BY_NAME = {schema.name: schema for schema in (*data.SCHEMAS, *model.SCHEMAS)}
SCHEMAS_BY_CLASS = {schema.record_class: schema for schema in SCHEMAS_BY_NAME.values()}
