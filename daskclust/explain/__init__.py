"""What a person is told of a model.

========================================  =====================================================
Modules                                   Job
========================================  =====================================================
`notes`, `advice`, `decisions`            What to check in a fit, and what the fit chose
`column_notes`                            Notes on missing cells, codes and left-out columns
`columns`, `influence`                    Which columns mean something, and which matter most
`roles`, `gains`                          Each input column's role, and its share in the clusters
`wild`                                    Wild values in the columns that only describe
`phrases`, `names`                        The clusters' names
`merged`                                  What is said only of a model that merges components
`terms`                                   Names for clusters of many counts, such as words
`projected`                               What is said only of a fit on wide sparse rows
`changes`                                 What a warm start did with the earlier clusters
`digest`, `tally`, `picked`, `counting`   One pass that brings back counts and a few rows
`label_map`, `outliers`, `words`          What else a digest holds, or tells
`typical`                                 The rows in the middle of a cluster of several components
`number_figures`, `category_figures`      The clusters' figures in each column, from a digest
`profiles`, `traits`, `sizes`, `formats`  Each cluster's line, in the terminal and in the report
`shift`, `drift`, `chance`                Whether new rows differ from the fitted ones
`summary`, `progress`                     What a terminal or a notebook shows
========================================  =====================================================
"""
