# For your own data. Every key keeps its default; give at least data.train.
{}
