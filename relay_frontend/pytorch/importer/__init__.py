"""An exported program as a Relax module. `to_relax.import_program` is the way in."""
