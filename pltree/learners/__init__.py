"""The learners. Each gives the engine an objective, a kind of split and a stopping rule."""
