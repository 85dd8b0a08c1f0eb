"""What mappers and reducers compute: recipes, methods, optimisers, codecs and stopping rules."""
