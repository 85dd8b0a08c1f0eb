from cnn_mr.training.recipe_file import parse_recipe, read_fields


def read_recipe(name):
    return parse_recipe(read_fields(name), name)
