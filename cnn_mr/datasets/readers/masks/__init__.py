"""Readers of pictures with masks. Each form is one module, and one entry in `forms.FORMS`."""
