-- Temporal's two databases. The image makes the store's own, `rowan`.
CREATE DATABASE temporal;
CREATE DATABASE temporal_visibility;
