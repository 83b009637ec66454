"""What a question's words say: whether it is a re-ask, and how hard it is."""
