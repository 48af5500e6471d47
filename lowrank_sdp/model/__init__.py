"""Problems, solutions and the certificate checker."""
