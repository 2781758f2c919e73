"""The texture method (Woo, Lee and Kim): flat noise and texture noise, predicted separately."""
