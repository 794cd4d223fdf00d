"""What a person is told of a model.

========================================  =========================================================
Modules                                   Job
========================================  =========================================================
`notes`, `advice`, `decisions`            What to check in a fit, and what the fit chose
`column_notes`                            Notes on missing cells, codes and left-out columns
`columns`, `influence`                    Which columns mean something, and which matter most
`roles`, `gains`                          Each input column's role, and its share in the clusters
`wild`                                    Wild values in the columns that only describe
`names`, `user_names`                     The names that a model holds, and which the user gave
`phrases`, `terms`                        Names from ordinary columns, and from sparse ones
`topics`, `words`, `stop_words`           Names and words from a column of text
`merged`                                  What is said only of a model that merges components
`projected`                               What is said only of a fit on wide sparse rows
`changes`                                 What a warm start did with the earlier clusters
`edits`                                   Cuts, splits and merges, which carry the names over
`digest`, `tally`, `picked`, `counting`   One pass that brings back counts and a few rows
`label_map`, `outliers`, `trimmed`        What else a digest holds, or tells
`typical`                                 The rows in the middle of a cluster of several components
`totals`                                  The sums of some columns over each cluster
`number_figures`, `category_figures`      The clusters' figures in each column, from a digest
`profiles`, `traits`, `sizes`, `formats`  Each cluster's line, in the terminal and in the report
`shift`, `histograms`                     Counts of new rows, from a pass that reads them anyway
`drift`, `likeness`, `chance`             Whether those differ from the fitted rows' counts
`far_drift`                               Whether a batch is too far off for an update
`summary`, `progress`                     What a terminal or a notebook shows
========================================  =========================================================
"""
