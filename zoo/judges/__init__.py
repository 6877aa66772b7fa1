"""Real runtimes that judge a fitted model. They share no code with graphedit."""
