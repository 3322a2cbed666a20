"""What any frontend's converters write their graph with: our operators, by NumPy's conventions.

Nothing here knows of PyTorch. A frontend subclasses `Builder`, and passes it to the helpers.
"""
