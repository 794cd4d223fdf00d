"""What a person is told of a model: notes, summaries, samples and outliers."""
