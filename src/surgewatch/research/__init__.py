"""The paper's side of the project, which works on CICFlowMeter tables and not on targets.

The `meter` makes such tables, and the `table_model` scores their rows. `dataset` holds labelled
rows and their split, `table_samplers` cuts them into windows, `table_fitting` fits a model, and
`table_training` tests it. `comparing` runs other `methods` beside it.
"""
